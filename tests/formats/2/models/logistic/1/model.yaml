format: 1
name: logistic
version: 1
hash: sha256:e627a32aed0e9fe319d0e1e478e8f8f82cd130dd0beca3c39bab9c5cebf5f7e7
file: model.pmml
packed: '2027-01-05T19:41:11.651952Z'
trained_until: '2020-01-01T00:00:00Z'
golden: {source: the sample, checked: 3000, kept: 200, tolerance: 1.0e-06, hash: 'sha256:bad333d6083df30e9d68c78bed32491a9e57e7dbc535054c7656f04b141feb27'}
recipe:
  inputs:
  - {name: income, type: number}
  - {name: age, type: number}
  preprocessing: {}
  positive: '0'
