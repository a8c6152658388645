// Text goes into the page only as text nodes, so nothing that a user wrote is ever read as markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function addCopyButton(box) {
  const source = box.lastElementChild;
  const button = element("button", {type: "button", ariaLive: "polite"}, "Copy");
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(source.textContent);
      button.textContent = "Copied";
    } catch {
      // A page that is served over plain HTTP may not use the clipboard.
      getSelection().selectAllChildren(source);
      button.textContent = "Selected";
    }
    setTimeout(() => button.textContent = "Copy", 2000);
  });
  box.append(button);
}

document.querySelectorAll(".copyable").forEach(addCopyButton);

// Details are folded away, on paper too, until the reader opens them or follows a link to them.
const unfold = document.getElementById("unfold");
unfold.addEventListener("change", () => document.querySelectorAll("details").forEach(fold => fold.open = unfold.checked));

function reveal(hash) {
  const target = document.getElementById(decodeURIComponent(hash.slice(1)));
  const fold = target?.closest("details") ?? target?.querySelector(":scope > details:first-child");
  if (fold) fold.open = true;
}

addEventListener("click", event => reveal(event.target.closest("a[href^='#']")?.hash ?? ""));
reveal(location.hash);
