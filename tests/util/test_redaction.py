"""Redaction removes literal secrets, and changes no code. Every secret here is made up."""

import sysconfig
from pathlib import Path

import pytest

from benchmarks import redaction as measure
from judgment_graph._util.redaction import MARK, redact, redacted

HEAD, TAIL, BODY = "-----BEGIN PRIVATE KEY-----", "-----END PRIVATE KEY-----", "MIIEvQIBADANBg9w" * 4
CODE = """
items = fetch(page_token=next_cursor, token=response.meta.token2)
Pass token=cursor2024_b.next, then api_key=os.environ["SHOP_KEY"].
password = base64.b16encode(raw)
password=password1,
token=request.ctx.db.to.id.of.api.val
password = "".join(drawn_characters)
query = "password=".concat(user.input1)
query = "password="+encode(typed1)
{"nopassword": "nopassword" in line}
self.secret = settings.oauth2_client_secret
token = tokens[index + 1]
token = await refreshV2Token
secret: SecretStr | None = None
password: Base64Bytes
MAX_TOKEN = 10000000
ACCESS_TOKEN=DEFAULT_TOKEN
Config(PASSWORD=suppliedvalue)
if token == "identifier": pass
token = "left_brace"
eos_token = "<|endoftext|>"
{"input_token": "NextMarker", "output_token": "Jobs[-1].JobId", "password": "string"}
API_KEY = "OPENAI_API_KEY"
ACCESS_TOKEN = "access_token"
api_key="your-api-key-here"
url = "/a?token=" + quoted_value + "&b=1"
url = "/a?token="+quoted_value+"&b=1"
print("password:", hidden_value, "ok")
url = f"/a?token={session.token}&page_token=next_cursor"
password = getpass("Password: ") or input("Again: ")
"password": "Enter the password again."
const token = options?.auth2?.token ?? fallback;
state->token = lexer->next_token;
my $password = $options{password1};
export API_TOKEN=$(cat /run/api1)
PASSWORD="${DB_PASSWORD:-}"
password: "{{ vault_db1_password }}"
token: ${{ secrets.DEPLOY_TOKEN }}
private_key: /etc/ssl/host1.pem
postgresql://{user}:{password}@db/x and mysql://root:$DB_PASS@db and amqp://user:password@host
https://host:8080?mail=a@b.example
Authorization: Bearer access_token_v2_value
Authorization: Basic credentials
hf_hub_download_with_retry_2(npm_config_Registry_Fallback, "sk-toggleable-label-arrow-1")
""".strip().splitlines()


@pytest.mark.parametrize(
    "text",
    [*CODE, f'if pem.startswith("{HEAD}"):\n    return load(pem)\n', f'pem = "{HEAD}\\n" + body + "\\n{TAIL}"'],
)
def test_code_is_left_alone(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    ("place", "secret"),
    [
        ("https://a.example/?token=§&next=x.example", "abcdefgh"),
        ("connect(password='§', host=host)", "hunter2"),
        ('password: str = "§"  # Mine', "Pa$$w0rd,ok"),
        ('passphrase = "§"', "correct horse battery staple"),
        ('SECRET_KEY = "§"', "super-secret-key"),
        ('os.environ["SHOP_API_KEY"] = "§"', "plainletters"),
        ('{\\"password\\": \\"§\\", \\"a\\": 1}', "correcthorse"),
        ("'password' => '§',", "tr0ub4dor&3"),
        ("export DB_PASSWORD=§ && run", "correct_horse"),
        ("host=db password=§ port=1", "correcthorse"),
        ("Server=db;Password=§;Encrypt=true", "correcthorse"),
        ("Use token=§.", "9f8e7d6c5b4a"),
        ("password = '''§'''", "correcthorse"),
        ("api_key='§'", "test-key-abcdef"),
        ("SHOP_TOKEN=§", "plainletters"),
        ("password: §", "correct-horse-battery"),
        ("  db_password: §", "S3cr3t!pw"),
        ("aws_secret_access_key = §", "q7Lm/Zx0PaB+kT2vNw8YcRd5HsJ1uEoGf4XiKb9A"),
        ("redis://:§@cache:6379", "p@ss4word"),
        ('{"Authorization": "Bearer §"}', "8d1c0b7a6f5e4d3c"),
        ("Authorization: Basic §", "dXNlcjpwYXNz"),
        ("key § failed", "sk-proj-" + "Qx7_" * 10),
        ("key § failed", "hf_" + "aBcDeFgHiJkLmNoPq" * 2),
        ("a = 1\n§\nb = 2", f"{HEAD}\n{BODY}\n{BODY}\nAb==\n{TAIL}"),
        ("-§\n b = 2", f"{HEAD}\n-{BODY}\n-Ab==\n-{TAIL}"),
        ('{"pem": "§\\n", "b": 2}', f"{HEAD}\\n{BODY}\\nAb==\\n{TAIL}"),
        ("§\nThe log ends here.", f"{HEAD}\n12:00 {BODY}\n12:00 {BODY}"),
    ],
)
def test_a_literal_secret_goes_and_nothing_around_it(place, secret):
    clean = place.replace("§", MARK)
    assert (redact(place.replace("§", secret)), redact(clean)) == (clean, clean)


def test_a_setting_is_a_secret_only_if_its_value_is_one():
    kept = {"page_token": "next_cursor", "api_key": "${SHOP_KEY}", "password": ""}
    assert redacted(kept | {"db_password": "Open sesame!"}, redact) == kept | {"db_password": MARK}


def test_real_source_is_hardly_touched():
    packages = Path(sysconfig.get_path("purelib"))
    lines = [line for *_, line in measure.mentions(packages / name for name in ("langsmith", "httpx", "yaml"))]
    assert len(lines) > 300
    assert sum(redact(line) != line for line in lines) <= len(lines) / 100


@pytest.mark.parametrize("kind", ["32 hex digits", "UUID", "Base64 of 30 bytes", "A word, a year and a mark"])
def test_generated_secrets_are_removed_wherever_they_are_assigned(kind):
    assert measure.removed_share(measure.secrets(2, 50)[kind]) >= 0.99
