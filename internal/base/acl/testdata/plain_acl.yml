# The machines of the operators.
globalWhiteRemoteAddresses:
  - 10.1.2.*
  - 10.1.3.{4,5}

accounts:
  - accessKey: shop-app
    secretKey: 0123456789
    whiteRemoteAddress:
    admin: false
    defaultTopicPerm: DENY
    defaultGroupPerm: SUB
    topicPerms:
      - orders=PUB|SUB
      - prices=SUB
    groupPerms:
      - payroll=DENY

  - accessKey: operator
    secretKey: "tip-top secret"
    whiteRemoteAddress: 10.9.1-20.*
    admin: true
