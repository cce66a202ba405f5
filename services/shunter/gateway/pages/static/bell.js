// A worker that holds the one stream of changes for all tabs: over HTTP/1.1 a browser opens only
// six connections to a host. It tells the tabs the topics, or null if anything may have changed.

const SILENCE_MS = 30_000;
const PAUSE_MS = 1000;
const tabs = new BroadcastChannel(self.name);

function listen() {
  const stream = new EventSource(self.name);
  let watchdog = setTimeout(again, SILENCE_MS);

  function again() {
    stream.close();
    clearTimeout(watchdog);
    tabs.postMessage(null);
    setTimeout(listen, PAUSE_MS);
  }

  stream.onopen = () => tabs.postMessage(null);
  stream.onerror = again;
  stream.onmessage = ({ data }) => {
    clearTimeout(watchdog);
    watchdog = setTimeout(again, SILENCE_MS);
    tabs.postMessage(JSON.parse(data));
  };
}

listen();
