const search = document.getElementById("search");
const rows = [...document.querySelectorAll("#rows tbody tr")].map((element) => ({
  element,
  text: [...element.cells].map((cell) => cell.textContent.toLowerCase()).join("\t"),
}));

function showMatches() {
  const words = search.value.toLowerCase().split(/\s+/);
  for (const row of rows) {
    row.element.hidden = !words.every((word) => row.text.includes(word));
  }
  const shown = rows.filter((row) => !row.element.hidden).length;
  document.getElementById("shown").value = `${shown} of ${rows.length} rows`;
}

search.addEventListener("input", showMatches);
showMatches();
