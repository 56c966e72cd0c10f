#!/bin/sh
# Check the receipt of result.json with cosign 3.0, offline. cosign takes the SSH key as PEM.
{ echo '-----BEGIN PUBLIC KEY-----'
  printf MCowBQYDK2VwAyEA; cut -d' ' -f2 key.pub | base64 -d | tail -c 32 | base64
  echo '-----END PUBLIC KEY-----'; } > key.pem
cosign verify-blob-attestation --key key.pem --signature result.json.receipt \
  --type urn:heldout:receipt:v1 --insecure-ignore-tlog result.json
