// Applies the chosen theme before the first paint, which a module would come too late for.
try {
  document.documentElement.dataset.theme = localStorage.getItem("synod.setting.theme") ?? "";
} catch {
  // Storage is blocked, so the system's theme stands.
}
