// What is wrong with the layout of the page as it is shown: overflow, small or clipped text, and low contrast.
() => {
  const faults = [];
  const shown = [...document.querySelectorAll("main *")].filter((element) => element.checkVisibility());
  const channels = (color) => color.match(/[\d.]+/g).map(Number);
  const luminance = (rgb) =>
    rgb.reduce((sum, value, i) => sum + [0.2126, 0.7152, 0.0722][i] * ((value / 255 + 0.055) / 1.055) ** 2.4, 0);
  const background = (element) => {
    if (!element) return [255, 255, 255];
    const [r, g, b, alpha = 1] = channels(getComputedStyle(element).backgroundColor);
    const behind = alpha < 1 ? background(element.parentElement) : [0, 0, 0];
    return [r, g, b].map((value, i) => alpha * value + (1 - alpha) * behind[i]);
  };
  const outside = (inner, outer) => inner.left < outer.left - 1 || inner.right > outer.right + 1;

  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page scrolls sideways");
  for (const element of shown) {
    const name = `<${element.tagName}> ${element.textContent.trim().slice(0, 40)}`;
    const box = element.getBoundingClientRect();
    const frame = element.ownerSVGElement ?? element.parentElement.closest(".card, main");
    if (box.width && outside(box, frame.getBoundingClientRect())) faults.push(`overflows: ${name}`);
    if (!element.ownerSVGElement && element.clientWidth && element.scrollWidth > element.clientWidth + 1) {
      faults.push(`scrolls or is clipped: ${name}`);
    }
    if (![...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim())) continue;
    const style = getComputedStyle(element);
    if (Number.parseFloat(style.fontSize) < 10) faults.push(`small: ${name}`);
    if (element.ownerSVGElement || element.ariaHidden) continue;
    const [dark, light] = [channels(style.color).slice(0, 3), background(element)].map(luminance).sort((a, b) => a - b);
    if ((light + 0.05) / (dark + 0.05) < 4.5) faults.push(`low contrast: ${name}`);
  }

  // The text inside a picture is measured in a copy of it, laid out at the same size.
  for (const image of shown.filter((element) => element.matches(".plot img"))) {
    const copy = document.body.appendChild(document.createElement("div"));
    copy.innerHTML = new TextDecoder().decode(Uint8Array.from(atob(image.src.split(",")[1]), (c) => c.charCodeAt(0)));
    const svg = copy.querySelector("svg");
    svg.style = `width: ${image.width}px; height: ${image.height}px`;
    const texts = [...svg.querySelectorAll("text")];
    if (!texts.length) faults.push(`no text to measure in: ${image.alt}`);
    for (const text of texts) {
      const size = (Number.parseFloat(getComputedStyle(text).fontSize) * image.width) / svg.viewBox.baseVal.width;
      if (size < 10) faults.push(`small in a plot: ${text.textContent}`);
      if (outside(text.getBoundingClientRect(), svg.getBoundingClientRect())) faults.push(`clipped: ${text.textContent}`);
    }
    copy.remove();
  }
  return faults;
}
