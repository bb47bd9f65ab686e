// The HTTP API. Its URLs are relative, so the page works under a proxy's prefix.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem("streambird-token"),
  set: (text) => sessionStorage.setItem("streambird-token", text),
};

/** Leaves out what is null, and repeats a name for each item of a list. */
export const toQuery = (values) =>
  new URLSearchParams(
    Object.entries(values).flatMap(([name, value]) => [value ?? []].flat().map((one) => [name, one])),
  );

/** A number holds only 53 bits, so larger integers are read from their digits. */
const exact = (_, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && /^-?\d+$/.test(context.source)
    ? BigInt(context.source)
    : value;

let ahead = 0;

/** By the server's clock, to about a second. */
export const serverNow = () => Date.now() + ahead;

export async function call(path, { query = {}, body, signal } = {}) {
  const headers = token.get() ? { authorization: `Bearer ${token.get()}` } : {};
  const request = body
    ? { method: "POST", body: JSON.stringify(body), headers: { ...headers, "content-type": "application/json" } }
    : { headers };
  const response = await fetch(`api/${path}?${toQuery(query)}`, { ...request, signal }).catch(() => {
    throw new Refusal(0, "The server cannot be reached");
  });
  if (!response.headers.get("content-type")?.includes("json")) {
    throw new Refusal(response.status, `The server answered with status ${response.status}`);
  }
  const answer = JSON.parse(await response.text(), exact);
  if (!response.ok) throw new Refusal(response.status, answer.error);
  ahead = Date.parse(response.headers.get("date")) - Date.now() || 0;
  return answer;
}
