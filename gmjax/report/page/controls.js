// Adds the sliders. Without this script the films still play, and the map shows dose 1.
for (const films of document.querySelectorAll(".films")) {
  const [button, slider, output] = films.querySelector(".controller").children;
  const { seconds, end, stride } = films.dataset;
  let frame, timer;
  const show = (next) => {
    frame = next;
    slider.value = frame;
    films.style.setProperty("--frame", slider.value);
    output.value = slider.value === slider.max ? "end" : `step ${frame * stride}`;
  };
  const play = (playing) => {
    clearInterval(timer);
    timer = playing && setInterval(() => show((frame + 1) % (+end + 1)), 1000 * seconds);
    button.textContent = playing ? "Pause" : "Play";
  };
  button.onclick = () => play(!timer);
  slider.oninput = () => {
    play(false);
    show(+slider.value);
  };
  films.style.animation = "none";
  show(0);
  play(!matchMedia("(prefers-reduced-motion: reduce)").matches);
}
for (const doses of document.querySelectorAll(".doses")) {
  const slider = doses.querySelector("input");
  slider.oninput = () =>
    doses.querySelectorAll(".layer").forEach((layer, index) => {
      layer.hidden = index !== +slider.value;
      if (!layer.hidden) slider.ariaValueText = layer.textContent;
    });
  slider.oninput();
  addEventListener("pageshow", slider.oninput);
}
for (const controller of document.querySelectorAll(".controller")) controller.hidden = false;
