federation:
  home: example.org
  # List each partner under `identity.allowed_trust_domains` too.
  partners:
    partner.example:
      may_call: [search] # our actions that their agents may use
      offers: [translate] # their actions that our agents may use
