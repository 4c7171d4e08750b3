// The tab's token: where it comes from, and how it reaches the tabs that links open.
//
// It is kept in sessionStorage, which no other tab can read, and a new tab asks for it on a
// broadcast channel. Without TLS, a page that someone else once served at this port may still be
// open. So there the channel has a random name, which the address carries as `?tab=`.

export const overTls = location.protocol === "https:";

const ending = new AbortController();
// Aborted once the server has refused the token.
export const signedOut = ending.signal;

let token = "";
let channel;

export function currentToken() {
  return token;
}

// Find a token in the address, in this tab's storage, or in another tab. If there is none, the
// promise stays pending.
export async function signIn() {
  const query = new URLSearchParams(location.search);
  if (query.get("token")) remember(query.get("token"));
  const tab = sessionStorage.token ? sessionStorage.tab : (query.get("tab") ?? crypto.randomUUID());
  channel = new BroadcastChannel(overTls ? "token" : `token ${tab}`);
  token = sessionStorage.token ?? (await askOtherTabs());
  Object.assign(sessionStorage, { token, tab });
  channel.onmessage = ({ data }) => {
    if (data.wanted) channel.postMessage({ token });
  };
  setQuery(overTls ? "" : `?tab=${encodeURIComponent(tab)}`, history.state);
}

// Keep a new token for this tab, from its next load on.
export function remember(newToken) {
  sessionStorage.clear();
  Object.assign(sessionStorage, { token: newToken, tab: crypto.randomUUID() });
}

export function signOut() {
  token = "";
  channel.close();
  sessionStorage.clear();
  setQuery("", null);
  ending.abort();
}

function askOtherTabs() {
  return new Promise(resolve => {
    channel.onmessage = ({ data }) => {
      if (data.token) resolve(data.token);
    };
    channel.postMessage({ wanted: true });
  });
}

function setQuery(query, state) {
  history.replaceState(state, "", location.pathname + query + location.hash);
}
