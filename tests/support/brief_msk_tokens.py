"""Makes MSK's tokens fit for the local broker. Run as a script, it is `bandit-worker` with them."""

from aws_msk_iam_sasl_signer import MSKAuthTokenProvider

from tests.support.tokens import unsigned_jwt

_sign = MSKAuthTokenProvider.generate_auth_token


def generate_auth_token(region):
    """The real signer runs, and may fail. But only AWS could check its token, so it is swapped."""
    _sign(region)
    token, expiry = unsigned_jwt()
    return token, expiry * 1000


def install():
    MSKAuthTokenProvider.generate_auth_token = generate_auth_token


if __name__ in ("__main__", "__mp_main__"):  # the second is the worker's reading process
    install()
if __name__ == "__main__":
    from bandit_worker.cli.main import main

    main()
