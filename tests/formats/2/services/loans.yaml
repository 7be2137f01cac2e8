format: 1
champion: {model: "piped:1", threshold: 0.4}
challengers: [{model: "logistic:1", threshold: 0.5}]
classes: {positive: default, negative: repaid}
entity: customer
