# `accelenv shell` points ZDOTDIR here. It is put back at once, so zsh finds the user's other files and history.
_accelenv_code=$ACCELENV_STARTUP_CODE
if [[ -n $ACCELENV_STARTUP_SAVED ]]; then ZDOTDIR=$ACCELENV_STARTUP_SAVED; else unset ZDOTDIR; fi
unset ACCELENV_STARTUP_CODE ACCELENV_STARTUP_SAVED
if [[ -r ${ZDOTDIR:-$HOME}/.zshenv ]]; then source "${ZDOTDIR:-$HOME}/.zshenv"; fi

_accelenv_activate() {
  precmd_functions=(${precmd_functions:#_accelenv_activate})
  eval "$_accelenv_code"
  unset _accelenv_code
}
# The first prompt comes after .zshrc, so the environment has the last word.
if [[ -o interactive ]]; then precmd_functions+=(_accelenv_activate); else _accelenv_activate; fi
