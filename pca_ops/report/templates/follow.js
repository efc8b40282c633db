// Keeps the tab on the run and the try that Airflow's page around it shows.
const stamp = document.currentScript.dataset.stamp;

// The browser's Back moves the frame alone to the report that it held before.
function followRun() {
  const wanted = window.frameElement?.src;
  if (wanted && wanted !== location.href) {
    location.replace(wanted);
  }
}

// Airflow does not reload the frame when the task is cleared or ends.
async function followTry() {
  if (document.hidden) {
    return;
  }
  const answer = await fetch(location.href, { method: "HEAD" });
  if (answer.ok && answer.headers.get("X-Task-Stamp") !== stamp) {
    location.reload();
  }
}

addEventListener("pageshow", followRun);
setInterval(followTry, 5000);
