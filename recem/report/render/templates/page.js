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
