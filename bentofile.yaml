service: "shadowserve.services.bento:Gateway"
# Only these are built into a Bento, so no logged row ever is.
include:
  - "/services/"
  - "/eval/"
  - "/models/*/"
