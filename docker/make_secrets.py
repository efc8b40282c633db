"""On the first start, make up PostgreSQL's password and Airflow's keys. Later starts keep them."""

import os
import secrets
from base64 import urlsafe_b64encode
from pathlib import Path


def write_once(path: Path, text: str) -> None:
    if not path.exists():
        draft = path.with_suffix(".draft")
        draft.write_text(text)
        draft.rename(path)


def main() -> None:
    os.umask(0o077)
    password_file = Path(os.environ["POSTGRES_PASSWORD_FILE"])
    write_once(password_file, secrets.token_hex(24))
    database = f"postgresql+psycopg://airflow:{password_file.read_text()}@{os.environ['POSTGRES_ADDRESS']}/airflow"
    write_once(
        Path(os.environ["AIRFLOW_HOME"], "airflow.cfg"),
        f"[database]\nsql_alchemy_conn = {database}\n"
        f"[core]\nfernet_key = {urlsafe_b64encode(secrets.token_bytes(32)).decode()}\n"
        f"[api]\nsecret_key = {secrets.token_hex(32)}\n"
        f"[api_auth]\njwt_secret = {secrets.token_hex(64)}\n",
    )


if __name__ == "__main__":
    main()
