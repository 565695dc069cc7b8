"""What a real device refuses, allows, or does differently from the CPU."""
