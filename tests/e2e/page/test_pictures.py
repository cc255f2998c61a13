"""Images and video in the page."""

import pytest
from pictures import data_url, noise, saved, write_model

from serving import Server

from .driver import expect

PNG = saved(noise(80, 50))

# The event that the browser sends for files that are pasted or dropped.
GIVE = """async ([how, name, url]) => {
  const [, type, digits] = url.match(/^data:(.*);base64,(.*)$/);
  const data = new DataTransfer();
  data.items.add(new File([Uint8Array.from(atob(digits), (c) => c.charCodeAt())], name, { type }));
  const common = { bubbles: true, cancelable: true };
  document.querySelector("#prompt").dispatchEvent(
    how === "paste"
      ? new ClipboardEvent(how, { ...common, clipboardData: data })
      : new DragEvent(how, { ...common, dataTransfer: data }),
  );
}"""


@pytest.fixture(scope="module")
def seeing_server(synod, tmp_path_factory):
    model = write_model(tmp_path_factory.mktemp("page-sees"))
    with Server(synod, model, "-t", 1, "-n", 2, "-c", 1024, "-v") as server:
        yield server


def test_pictures_are_previewed_sent_and_kept(browser, seeing_server):
    chat = browser.open(seeing_server)
    page, tray = chat.page, chat.page.locator("#tray li")
    page.evaluate(GIVE, ["paste", "pasted.png", data_url(PNG)])
    page.evaluate(
        GIVE, ["drop", "dropped.avif", data_url(saved(noise(9, 9), "AVIF"), "image/avif")]
    )
    page.evaluate(GIVE, ["drop", "notes.png", data_url(b"Only text.")])
    film = {"name": "<b>film</b>.mp4", "mimeType": "video/mp4", "buffer": b"unread"}
    page.locator("#attach-file").set_input_files([film])
    expect(tray).to_have_count(3)
    expect(page.locator("#notice")).to_contain_text("notes.png was not added")
    chat.reload()
    expect(tray.last).to_have_text(film["name"])
    chat.press(f"Remove {film['name']}")

    chat.ask("")
    expect(tray).to_have_count(0)
    [pasted, dropped] = chat.requests[0]["messages"][0]["content"]
    assert pasted == {"type": "image_url", "image_url": {"url": data_url(PNG)}}
    assert dropped["image_url"]["url"].startswith("data:image/png;")
    assert seeing_server.log.count("Decoded a picture") == 2

    chat.reload()
    preview = page.locator(".user").get_by_alt_text("pasted.png")
    expect(preview).to_have_js_property("naturalWidth", 80)
    page.locator(".user").hover()
    chat.press("Edit")
    page.get_by_label("Edited message").fill("And now?")
    with page.expect_request("**/chat/completions") as edited:
        page.keyboard.press("Enter")
    parts = edited.value.post_data_json["messages"][0]["content"]
    assert parts == [pasted, dropped, {"type": "text", "text": "And now?"}]


def test_a_model_that_cannot_see_takes_none(chat):
    expect(chat.page.locator("#attach")).to_be_hidden()
    chat.page.evaluate(GIVE, ["drop", "a.png", data_url(PNG)])
    expect(chat.page.locator("#notice")).to_contain_text("reads only text")
    expect(chat.page.locator("#tray li")).to_have_count(0)
