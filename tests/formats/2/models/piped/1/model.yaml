format: 1
name: piped
version: 1
hash: sha256:c96e262ae350f39c151441b437c2387ec1e64657de3cc66937c6cd38d9089f5c
file: model.json
packed: '2027-01-05T19:41:11.501329Z'
trained_until: '2020-01-01T00:00:00Z'
golden: {source: the sample, checked: 3000, kept: 200, tolerance: 1.0e-06, hash: 'sha256:044ac8a671c0933862acdcee389ee8451bcc644fa61db12a6a37e429f60e3c56'}
recipe:
  inputs:
  - {name: income, type: number}
  - {name: age, type: number}
  - {name: dti, type: number, optional: true}
  - name: region
    type: text
    categories: [NA, north, south]
  preprocessing:
    steps:
    - {step: subtract, column: income, value: 52311.471333333335, into: income#1}
    - {step: divide, column: income#1, value: 26378.04608582381, into: income#2}
    - {step: subtract, column: age, value: 46.20766666666667, into: age#1}
    - {step: divide, column: age#1, value: 16.15480964157596, into: age#2}
    - {step: subtract, column: dti, value: 0.5029387359441644, into: dti#1}
    - {step: divide, column: dti#1, value: 0.2903412656363575, into: dti#2}
    - step: encode
      column: region
      categories: [NA, north, south]
      values: [1.0, 2.0, 3.0]
      unseen: 0.0
      missing: 0.0
      into: region#1
    - step: one_hot
      column: region#1
      categories: [1.0, 2.0, 3.0]
      into: [region=NA, region=north, region=south]
    features: [income#2, age#2, dti#2, region=NA, region=north, region=south]
  positive: '1'
