"""What the scripted model says, and the page as a user works it."""

import json

from playwright.sync_api import expect

from checkpoints.scripted import Turn

REASONING = "A greeting needs little thought."
FIRST_ANSWER = "Good day to you."
MARKUP = '<img src=x onerror="alert(1)"> then <script>alert(2)</script>'
CODE = 'if a < b:\n\tprint("a line that is much too long to fit across a telephone")'
ANSWER = f"## A title\n\n{MARKUP}\n\n```python\n{CODE}\n```\nThat is all."
TURNS = [
    Turn(reasoning=REASONING, text=FIRST_ANSWER),
    Turn(cue="markup", text=ANSWER),
    Turn(cue="forever", text="It goes on and on", endless=True),
]

PATIENCE_SECONDS = 30
expect.set_options(timeout=PATIENCE_SECONDS * 1000)

# It names the database and its table itself, for they are part of the stored format.
EXCHANGE_RECORDS = """(records) => new Promise((resolve) => {
  indexedDB.open("synod").onsuccess = ({ target: { result: database } }) => {
    const transaction = database.transaction("conversations", "readwrite");
    const table = transaction.objectStore("conversations");
    for (const [key, record] of Object.entries(records)) table.put(record, key);
    const [keys, values] = [table.getAllKeys(), table.getAll()];
    transaction.oncomplete = () =>
      resolve(Object.fromEntries(keys.result.map((key, i) => [key, values.result[i]])));
    database.close();
  };
})"""


class Chat:
    """One tab."""

    def __init__(self, page, server):
        self.page, self.server = page, server
        self.box = page.get_by_label("Message", exact=True)
        self.questions = page.locator(".user .text")
        self.last = page.locator(".assistant").last
        self.answer = self.last.locator(".text")
        self.requests = []
        page.on("request", self.note)

    def note(self, request):
        if request.method == "POST":
            self.requests.append(request.post_data_json)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True).last

    def press(self, name):
        self.button(name).click()

    def send(self, text):
        self.box.fill(text)
        self.box.press("Enter")

    def wait_for_the_end(self):
        expect(self.last).to_have_attribute("aria-busy", "false")

    def ask(self, text):
        self.send(text)
        self.wait_for_the_end()

    def reload(self):
        self.page.reload()
        expect(self.box).to_be_enabled()

    def delete(self, title):
        self.page.get_by_role("link", name=title).hover()
        self.press(f"Delete: {title}")
        self.press("Delete")

    def export(self):
        with self.page.expect_download() as download:
            self.press("Export all")
        return json.loads(download.value.path().read_text(encoding="utf-8"))

    def store(self, records):
        self.page.evaluate(EXCHANGE_RECORDS, records)

    def stored(self):
        return self.page.evaluate(EXCHANGE_RECORDS, {})


class Browser:
    """A profile with storage of its own. It notes whatever a page should never do."""

    def __init__(self, context):
        self.context, self.faults = context, []
        context.set_default_timeout(PATIENCE_SECONDS * 1000)
        context.on("weberror", lambda error: self.faults.append(error.error.stack))
        context.on("console", self.note)

    def note(self, message):
        if "Content Security Policy" in message.text:
            self.faults.append(message.text)

    def open(self, server, url=None, script=""):
        page = self.context.new_page()
        page.add_init_script(script)
        chat = Chat(page, server)
        page.goto(url or server.url)
        expect(chat.box).to_be_enabled()
        return chat
