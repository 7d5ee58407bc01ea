"""A cluster with TLS, client certificates and logins all on, and what each kind of client needs to get in."""

from tests.support.certificates import Authority
from tests.support.local import ADMIN_PASSWORD
from tests.support.logins import WITH_AUTH, raw_as


class Secured:
    def __init__(self, folder):
        self.ca = Authority(folder)
        self.client = self.ca.issue("client", "client.example.org")
        self.context = self.ca.context(self.client)
        flags = self.ca.flags(self.ca.issue("broker"), "required")
        self.serving = {"arguments": [*WITH_AUTH["arguments"], *flags], "env": WITH_AUTH["env"]}
        """For BrokerProcess and ClusterProcess."""

    def ours(self, user="admin", password=ADMIN_PASSWORD):
        return {"user": user, "password": password, "tls": self.context}

    def raw(self, bootstrap):
        return raw_as(bootstrap, tls=self.context)

    def librdkafka(self, user="admin", password=ADMIN_PASSWORD, mechanism="SCRAM-SHA-256"):
        return {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(self.ca.file),
            "ssl.certificate.location": str(self.client.cert),
            "ssl.key.location": str(self.client.key),
            "sasl.mechanism": mechanism,
            "sasl.username": user,
            "sasl.password": password,
        }

    def java(self, user="admin", password=ADMIN_PASSWORD, mechanism="SCRAM-SHA-512"):
        from cryptography.hazmat.primitives import serialization as forms

        key = forms.load_pem_private_key(self.client.key.read_bytes(), None)
        pkcs8 = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
        (keystore := self.ca.folder / "keystore.pem").write_bytes(pkcs8 + self.client.cert.read_bytes())
        module = "plain.PlainLoginModule" if mechanism == "PLAIN" else "scram.ScramLoginModule"
        login = f'org.apache.kafka.common.security.{module} required username="{user}" password="{password}";'
        return {
            "security.protocol": "SASL_SSL",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": str(self.ca.file),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(keystore),
            "sasl.mechanism": mechanism,
            "sasl.jaas.config": login,
        }
