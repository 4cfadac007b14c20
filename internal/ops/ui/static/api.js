// Credentials live in this tab and travel in a header that no other site can make the browser send.

const storageKey = 'chproxy-wal-authorization';

export const signedIn = () => sessionStorage.getItem(storageKey) !== null;
export const signOut = () => sessionStorage.removeItem(storageKey);

// A header holds bytes, not characters.
const utf8 = (text) => String.fromCharCode(...new TextEncoder().encode(text));

export function signIn(user, secret) {
  sessionStorage.setItem(storageKey, user ? `Basic ${btoa(utf8(`${user}:${secret}`))}` : `Bearer ${utf8(secret)}`);
}

// Each browser has words of its own for these, and none says what to look at.
export function noAnswer({ name }) {
  throw new Error(name === 'TimeoutError' ? 'the proxy took too long to answer' : `the proxy at ${location.host} cannot be reached`);
}

// request throws an Error whose status is the reply's, or undefined when none came.
export async function request(method, path, params = [], timeout = 60_000) {
  const url = new URL(`../v1/${path.map(encodeURIComponent).join('/')}`, location.href);
  url.search = new URLSearchParams(params);
  const reply = await fetch(url, {
    method,
    headers: signedIn() ? { Authorization: sessionStorage.getItem(storageKey) } : {},
    signal: AbortSignal.timeout(timeout),
  }).catch(noAnswer);
  if (reply.ok) return reply;
  const failure = await reply.json().catch(() => ({}));
  throw Object.assign(new Error(failure.error ?? `something in front of the proxy answered with the status ${reply.status}`), { status: reply.status });
}

export const call = async (...args) => (await request(...args)).json().catch(noAnswer);
