# `accelenv shell` points HOME here. The user's own file comes first, so that the environment has the last word.
set _accelenv_code = $ACCELENV_STARTUP_CODE:q
setenv HOME $ACCELENV_STARTUP_SAVED:q
unsetenv ACCELENV_STARTUP_CODE
unsetenv ACCELENV_STARTUP_SAVED
if ( -r ~/.tcshrc ) then
  source ~/.tcshrc
else if ( -r ~/.cshrc ) then
  source ~/.cshrc
endif
eval $_accelenv_code:q
unset _accelenv_code
