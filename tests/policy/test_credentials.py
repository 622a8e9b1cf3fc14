import pytest

from realm.policy.credentials import harmless
from realm.policy.stand_ins import stand_in


@pytest.mark.parametrize(
    "value",
    [
        "https://corp.example/artifactory/api/npm/npm-virtual-platform-v2/",
        "https://pkgs.dev.azure.com/corp/0f8fad5b-d9cb-469f-a165-70867728950e/_packaging/a/npm/",
        "https://dl.cloudsmith.io/public/acme/repo/npm/",
        "https://tokens.example:8443/simple,direct",
        "-O2 -march=x86-64 -I/opt/include",
        "git-lfs filter-process",
    ],
)
def test_an_ordinary_value_crosses_as_it_is(value):
    assert harmless(value) == value


@pytest.mark.parametrize(
    "url",
    [
        "https://dl.cloudsmith.io/{}/acme/repo/npm/ abcdefghijklmnop",
        "https://npm.fury.io/{}/acme/ 1abc-defghijklm",
        "https://corp.example/{}/simple x1a2B3c4D5e6",
        "https://corp.example/{}/simple abcdefghijklmnopqrstu",
        "https://corp.example/auth/{}/npm 0f8fad5b-d9cb-469f-a165-70867728950e",
    ],
)
def test_a_token_in_a_path_is_replaced(url):
    shape, token = url.split()
    assert harmless(shape.format(token)) == shape.format("redacted")


@pytest.mark.parametrize(
    "value",
    ["openssl enc -aes-256-cbc -k x", "seal -pass pass:x", "-Ddb.pwd=x", "-Dsonar.login=x"],
)
def test_a_command_line_with_a_credential_stays_out(value):
    assert harmless(value) is None


@pytest.mark.parametrize(
    "line", ["proxy=http://proxy.example {}", "registry=https://{}.example/", "tag={}"]
)
def test_a_projects_npmrc_loses_a_token_outside_a_urls_path(line):
    token = "abcdefgh-ijklmnop-12345678"
    shown = stand_in(".npmrc", f"fund=false\n{line.format(token)}\n".encode())
    assert (b"fund=false" in shown, token.encode() in shown) == (True, False)
