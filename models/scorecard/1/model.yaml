format: 1
name: scorecard
version: 1
hash: sha256:01568590015744d74e7decb2059ad6b4fa26f920b035a068ce892410ffbc80ce
file: model.pmml
packed: '2027-01-02T18:24:56.117975Z'
trained_until: '2009-05-31T00:00:00Z'
golden: {source: the sample, checked: 39752, kept: 200, tolerance: 1.0e-06, hash: 'sha256:f106faa5f62d0afebb7b2da27589d030b7f59ddd158a83fc9a2deb0d5b9b8740'}
recipe:
  inputs:
  - {name: age, type: number}
  - {name: balance, type: number}
  - {name: campaign, type: number}
  - {name: pdays, type: number}
  - {name: previous, type: number}
  - name: marital
    type: text
    categories: [divorced, married, single]
  - name: education
    type: text
    categories: [primary, secondary, tertiary, unknown]
  - name: housing
    type: text
    categories: ['no', 'yes']
  - name: loan
    type: text
    categories: ['no', 'yes']
  - name: contact
    type: text
    categories: [cellular, telephone, unknown]
  preprocessing:
    steps:
    - {step: subtract, column: age, value: 19.0}
    - {step: divide, column: age, value: 76.0}
    - {step: subtract, column: balance, value: -8019.0}
    - {step: divide, column: balance, value: 106436.0}
    - {step: subtract, column: campaign, value: 1.0}
    - {step: divide, column: campaign, value: 62.0}
    - {step: subtract, column: pdays, value: -1.0}
    - {step: divide, column: pdays, value: 380.0}
    - {step: subtract, column: previous, value: 0.0}
    - {step: divide, column: previous, value: 275.0}
  positive: 'yes'
