"""The guard on where a webhook may point, on addresses alone: nothing here connects or resolves."""

import socket

import pytest

from bahi.domain.errors import Refusal
from bahi.features.webhooks.url_guard import check_addresses, parse_url

pytestmark = pytest.mark.one_shard

PRIVATE = [
    *["127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "100.64.0.1"],
    *["169.254.169.254", "168.63.129.16", "192.0.0.192", "224.0.0.1", "255.255.255.255"],
    *["::", "::1", "fe80::1", "fec0::1", "fd00:ec2::254", "ff02::1"],
    # IPv4 inside IPv6.
    *["::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a9fe:a9fe", "64:ff9b:1::1", "2002:7f00:1::"],
]
PUBLIC = ["93.184.215.14", "172.32.0.1", "2606:2800:21f::1", "64:ff9b::5db8:d70e"]


@pytest.fixture(autouse=True)
def no_lookups(monkeypatch):
    parse = socket.getaddrinfo

    def numeric_only(*arguments, flags=0, **options):
        assert flags & socket.AI_NUMERICHOST
        return parse(*arguments, flags=flags, **options)

    monkeypatch.setattr(socket, "getaddrinfo", numeric_only)


def url_of(address):
    return f"https://[{address}]/hook" if ":" in address else f"https://{address}/hook"


@pytest.mark.parametrize("address", PRIVATE)
def test_a_private_address_is_refused_even_among_public_ones(address):
    with pytest.raises(Refusal, match="private address"):
        check_addresses([*PUBLIC, address])
    with pytest.raises(Refusal, match="allow-private-webhooks"):
        parse_url(url_of(address), allow_private=False)
    assert parse_url(url_of(address), allow_private=True) == url_of(address)


@pytest.mark.parametrize(
    "host",
    ["2130706433", "0x7f.1", "127.1", "10.0.0.1.", "LocalHost", "a.localhost.", "[fe80::1%25eth0]"],
)
def test_another_spelling_of_one_is_refused_too(host):
    with pytest.raises(Refusal, match="allow-private-webhooks"):
        parse_url(f"http://{host}:8080/", allow_private=False)


@pytest.mark.parametrize("host", [*PUBLIC, "hooks.example", "bücher.example"])
def test_a_public_address_or_a_name_is_accepted(host):
    assert parse_url(url_of(host), allow_private=False) == url_of(host)


@pytest.mark.parametrize(
    "url",
    [
        *["", "hooks.example", "ftp://hooks.example", "file:///etc/passwd", "https://"],
        *["https://a.example:0", "https://a.example:99999", "https://a b.example", "https://[::"],
        *["https://a.example/\r\nHost: b", "https://me:secret@a.example", "https://xn--/"],
        "https://a.example/" + "x" * 2000,
    ],
)
def test_what_is_no_plain_web_address_is_refused_whatever_the_setting(url):
    with pytest.raises(Refusal, match="url must"):
        parse_url(url, allow_private=True)
