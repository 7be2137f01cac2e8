// Fills in the endpoints' lines from the top, two at a time. The server has escaped everything in them.
(() => {
  const waiting = [...document.querySelectorAll("tr[data-line]")];

  async function fill() {
    for (let line; (line = waiting.shift()); ) {
      const placeholder = line.lastElementChild;
      try {
        const reply = await fetch(line.dataset.line);
        const text = await reply.text();
        if (reply.ok) placeholder.outerHTML = text;
        else placeholder.textContent = text;
      } catch {
        placeholder.textContent = "The dashboard's server does not answer.";
      }
    }
  }

  fill();
  fill();
})();
