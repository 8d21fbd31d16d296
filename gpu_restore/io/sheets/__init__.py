"""Small files that people edit: markers, gates, rules, samples and regions."""
