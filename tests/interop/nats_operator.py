"""A NATS operator with one account, from throwaway keys: what `nsc` would make."""

import base64
import json
import os
import time

import nkeys

CREDENTIALS = """\
-----BEGIN NATS USER JWT-----
{token}
------END NATS USER JWT------

Keep the seed below to yourself.

-----BEGIN USER NKEY SEED-----
{seed}
------END USER NKEY SEED------
"""
UNLIMITED = dict.fromkeys(("subs", "data", "payload"), -1)


class Key:
    def __init__(self, kind):
        seed = nkeys.encode_seed(os.urandom(32), kind)
        self._pair = nkeys.from_seed(seed)
        self.seed, self.public = seed.decode(), self._pair.public_key.decode()

    def vouch_for(self, subject, kind, **claims):
        """A signed token."""

        def encoded(data):
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        about = {"iat": int(time.time()), "iss": self.public, "sub": subject.public, "name": kind}
        parts = (
            {"typ": "JWT", "alg": "ed25519-nkey"},
            about | {"nats": {"type": kind, "version": 2, **claims}},
        )
        signed = b".".join(encoded(json.dumps(part).encode()) for part in parts)
        return (signed + b"." + encoded(self._pair.sign(signed))).decode()


class Operator:
    def __init__(self):
        operator = Key(nkeys.PREFIX_BYTE_OPERATOR)
        system, self._account = Key(nkeys.PREFIX_BYTE_ACCOUNT), Key(nkeys.PREFIX_BYTE_ACCOUNT)
        limits = UNLIMITED | dict.fromkeys(("conn", "mem_storage", "disk_storage", "streams", "consumer"), -1)
        self.settings = f"""
            operator: {operator.vouch_for(operator, "operator")}
            system_account: {system.public}
            resolver: MEMORY
            resolver_preload: {{
              {system.public}: {operator.vouch_for(system, "account")}
              {self._account.public}: {operator.vouch_for(self._account, "account", limits=limits)}
            }}
        """

    def credentials(self, **permissions):
        """The text of a new user's credentials file."""
        user = Key(nkeys.PREFIX_BYTE_USER)
        token = self._account.vouch_for(user, "user", **UNLIMITED, **permissions)
        return CREDENTIALS.format(token=token, seed=user.seed)
