// The sign-in hint loads this file, and that makes the browser ask for credentials. Once it runs, they were right.
location.reload();
