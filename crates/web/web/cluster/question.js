// Answers that the server works out on request.

const SHORTEST_GAP_MS = 1000;

/**
 * The latest answer to one question, asked again as the cluster changes, but at most once a second.
 * @template Answer
 */
export class Question {
  /** @type {Answer | undefined} */
  answer;
  /** @type {string | undefined} */
  error;
  #url = "";
  #stale = false;
  #asking = false;

  /** @param {() => void} answered */
  constructor(answered) {
    this.answered = answered;
  }

  /**
   * @param {string} path
   * @param {Record<string, string>} [query]
   */
  async ask(path, query = {}) {
    const url = `${path}?${new URLSearchParams(query)}`;
    if (url !== this.#url) this.answer = this.error = undefined;
    this.#url = url;
    this.#stale = true;
    if (this.#asking) return;
    this.#asking = true;
    while (this.#stale) {
      this.#stale = false;
      await this.#fetch(this.#url);
      await new Promise((resolve) => setTimeout(resolve, SHORTEST_GAP_MS));
    }
    this.#asking = false;
  }

  /** @param {string} url */
  async #fetch(url) {
    let answer, error;
    try {
      const reply = await fetch(url);
      if (reply.ok) answer = await reply.json();
      else error = await reply.text();
    } catch {
      error = "sirdar ui does not answer";
    }
    if (url !== this.#url) return;
    [this.answer, this.error] = [answer, error];
    this.answered();
  }
}
