// A tab that was let in comes in again after a reload. A token that was refused is forgotten.
if (location.search) delete sessionStorage.token;
else if (sessionStorage.token)
  location.replace(`/?token=${encodeURIComponent(sessionStorage.token)}${location.hash}`);
