// What a reader would stumble on in the open page, as a list of sentences.
(() => {
  const faults = new Set();
  const fault = (kind, text) => faults.add(`${kind}: ${text.trim().slice(0, 60)}`);
  const beyond = (inner, outer) => inner.left < outer.left - 1 || inner.right > outer.right + 1;

  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (...layers) => {
    for (const colour of layers) {
      canvas.fillStyle = colour;
      canvas.fillRect(0, 0, 1, 1);
    }
    const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data]
      .map((x) => x / 255)
      .map((x) => (x <= 0.04045 ? x / 12.92 : ((x + 0.055) / 1.055) ** 2.4));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };
  const remembered = (compute, known = new Map()) => (key) =>
    known.has(key) ? known.get(key) : known.set(key, compute(key)).get(key);
  // Of the last of these colours, against the others laid over each other.
  const contrast = remembered((colours) => {
    const layers = colours.split(";");
    const [a, b] = [layers.slice(0, -1), layers].map((x) => luminance(...x) + 0.05);
    return Math.max(a / b, b / a);
  });
  // The colours behind an element, and the boxes that its text must stay within.
  const around = remembered((element) => {
    if (!element) return { grounds: "white", frames: [] };
    const { grounds, frames } = around(element.parentElement);
    const { backgroundColor, overflowX } = getComputedStyle(element);
    const cuts = ["hidden", "clip"].includes(overflowX);
    const holds = cuts || element.matches("figure, th, td, pre, li, label");
    return {
      grounds: `${grounds};${backgroundColor}`,
      frames: holds ? [...frames, [element.getBoundingClientRect(), cuts]] : frames,
    };
  });

  const root = document.documentElement;
  if (root.scrollWidth > root.clientWidth) fault("scrolls sideways", `${root.scrollWidth} px`);
  for (const image of document.images) if (!image.naturalWidth) fault("no picture", image.alt);

  const range = new Range();
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let text; (text = texts.nextNode()); ) {
    const parent = text.parentElement;
    if (!text.data.trim() || !parent.checkVisibility()) continue;
    const { grounds, frames } = around(parent);
    range.selectNodeContents(text);
    const box = range.getBoundingClientRect();
    for (const [frame, cuts] of frames) {
      const clipped = cuts && (box.top < frame.top - 2 || box.bottom > frame.bottom + 2);
      if (clipped || beyond(box, frame)) fault(cuts ? "cut off" : "spills over", text.data);
    }
    // The digits in a name, such as gm-0, are no number.
    for (const found of text.data.matchAll(/(?<![\w./-])-?\d([\d,.]*\d)?(e[-+]\d+)?%?(?!\w)/g)) {
      range.setStart(text, found.index);
      range.setEnd(text, found.index + found[0].length);
      const lines = new Set([...range.getClientRects()].map((x) => Math.round(x.top)));
      if (lines.size > 1 && !parent.closest("svg")) fault("broken number", found[0]);
    }
    // WCAG's ratios: 4.5 for text, and 3 within a graphic.
    const style = getComputedStyle(parent);
    const [ink, least] = parent.closest("svg") ? [style.fill, 3] : [style.color, 4.5];
    if (contrast(`${grounds};${ink}`) < least) fault("faint", text.data);
  }
  return [...faults];
})();
