// Ranks three headlines through `bandit-worker serve`, and reports a click on the first.
// It needs Node 18 or newer, and no package:  node examples/node_service.mjs [URL]

const base = process.argv[2] ?? "http://127.0.0.1:9465";
const token = process.env.SERVE_TOKEN;

async function post(path, body) {
  const response = await fetch(base + path, {
    method: "POST",
    headers: {
      "content-type": "application/json",
      ...(token && { authorization: `Bearer ${token}` }),
    },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(2000),
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(`${path}: ${answer.error}`);
  return answer;
}

// A page must never wait for its ranking, so it falls back on its own order, unlogged.
async function rank(request) {
  try {
    const ranked = await post("/rank", { ...request, log: true });
    if (!ranked.logged) console.error(ranked.error);
    return ranked;
  } catch (error) {
    console.error(error.message);
    return { arms: request.candidates.slice(0, request.k), logged: false };
  }
}

const viewer = { experiment: "home", user: "viewer-17" };
const page = await rank({ ...viewer, candidates: ["calm", "bold", "witty"], k: 2 });
console.log(JSON.stringify(page));

// Put impression_id in each link, and post this when one is followed.
if (page.logged) {
  await post("/click", { ...viewer, impression_id: page.impression_id, arm: page.arms[0] });
}
