"""Steps, modules and operators: the answers that the `spans` table gives."""
