"""The console without a browser: its pages as text, and its forms as a browser would send them."""

import httpx
from lxml import html


class Screen:
    def __init__(self, visitor, response):
        self.visitor = visitor
        self.response = response
        self.status = response.status_code
        self.path = response.url.path
        self.tree = html.fromstring(response.text.replace("<wbr>", ""))

    def texts(self, xpath):
        return [
            " ".join(" ".join(element.itertext()).split()) for element in self.tree.xpath(xpath)
        ]

    @property
    def text(self):
        return self.texts("//main")[0]

    @property
    def alert(self):
        return " ".join(self.texts("//main//*[@role='alert' or @role='status']"))

    @property
    def links(self):
        return self.tree.xpath("//a[starts-with(@href, '/console')]/@href")

    def rows(self, label):
        return self.texts(f"//*[@aria-label='{label}']//tbody/tr")

    def card(self, label):
        return self.texts(f"//section[@aria-label='{label}']")[0]

    def follow(self, text):
        return self.visitor.open(
            self.tree.xpath("//a[normalize-space() = $text]/@href", text=text)[0]
        )

    def form(self, action):
        """Its address, and its fields as they stand."""
        [form] = self.tree.xpath("//form[.//*[@name='do' and @value=$action]]", action=action)
        fields = {}
        for name, value in form.form_values():
            fields.setdefault(name, []).append(value)
        return form.action, fields | {"do": action}

    def submit(self, action, files=None, **typed):
        address, fields = self.form(action)
        return Screen(self.visitor, self.visitor.post(address, data=fields | typed, files=files))


class Visitor(httpx.Client):
    def __init__(self, url):
        super().__init__(base_url=url, follow_redirects=True, timeout=150)

    def open(self, path, **query):
        return Screen(self, self.get(path, params=query or None))

    def sign_in(self, api_key):
        return self.open("/console/sign-in").submit("sign_in", api_key=api_key)
