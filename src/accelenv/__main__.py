from accelenv.cli import main

main()
