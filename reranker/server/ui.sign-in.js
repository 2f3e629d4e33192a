// The sign-in hint loads this file, and that makes the browser ask for credentials. Once it runs, they were right.
// A reload would loop: browsers do not send known credentials at once to an address that has a password in it.
location.replace(location.origin + location.pathname + location.search);
