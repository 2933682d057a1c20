// Comforts only: every page works without this.

const working = document.querySelector(".working");

// A download leaves the page where it is, so nothing would end the wait.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='/']:not([download])");
  if (link && !event.ctrlKey && !event.metaKey && !event.shiftKey) working.hidden = false;
});
document.addEventListener("submit", () => (working.hidden = false));
window.addEventListener("pageshow", () => (working.hidden = true));

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") working.hidden = true;
  if (event.key === "/" && !event.target.matches("input, select")) {
    event.preventDefault();
    document.querySelector("input[type=search]")?.select();
  }
});

// On a phone, the sections are one row that scrolls.
document.querySelector("header [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
