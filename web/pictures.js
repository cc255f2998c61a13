// Images and videos as parts of a message: from a file, and onto the page.

import { element } from "./dom.js";

/** @typedef {import("./conversation.js").Picture} Picture */

const SENT_AS_THEY_ARE = ["image/png", "image/jpeg", "image/webp", "image/gif", "image/bmp"];
const MOST_MEGABYTES = 90; // in base64, nearly the server's usual limit on a request

/** @param {Blob} file @returns {Promise<string>} */
function dataUrlOf(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(new Error("it could not be read"));
    reader.readAsDataURL(file);
  });
}

/** An image that only the browser can read becomes a PNG. Throws an Error that gives the cause.
 * @param {File} file @returns {Promise<Picture>} */
export async function readPicture(file) {
  const { name, type, size } = file;
  if (size === 0) throw new Error("it is empty");
  if (size > MOST_MEGABYTES * 1e6) throw new Error(`it is larger than ${MOST_MEGABYTES} MB`);
  const url = await dataUrlOf(file);
  if (type.startsWith("video/")) return { type: "video", name, url };
  const image = new Image();
  await new Promise((resolve, reject) => {
    image.onload = resolve;
    image.onerror = () => reject(new Error("it is no image or video that this browser can read"));
    image.src = url;
  });
  if (SENT_AS_THEY_ARE.includes(type)) return { type: "image", name, url };
  const canvas = document.createElement("canvas");
  [canvas.width, canvas.height] = [image.naturalWidth, image.naturalHeight];
  canvas.getContext("2d")?.drawImage(image, 0, 0);
  return { type: "image", name, url: canvas.toDataURL() };
}

/** @param {Picture} picture */
export function nameOf(picture) {
  return String(picture.name || picture.type);
}

/** @param {Picture} picture */
export function previewOf(picture) {
  const name = nameOf(picture);
  if (picture.type === "video") return element("span", { class: "video", title: name }, name);
  return element("img", { src: picture.url, alt: name, title: name });
}
