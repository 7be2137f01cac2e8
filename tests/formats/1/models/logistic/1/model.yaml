format: 1
name: logistic
version: 1
hash: sha256:e627a32aed0e9fe319d0e1e478e8f8f82cd130dd0beca3c39bab9c5cebf5f7e7
file: model.pmml
packed: '2027-01-04T15:07:26.126512Z'
trained_until: '2020-01-01T00:00:00Z'
golden: {source: the sample, checked: 3000, kept: 200, tolerance: 1.0e-06, hash: 'sha256:7a5f85e0a4e3d1513d1706c01c691be6959b9f992612a07e28fc2e8ccea14d51'}
recipe:
  inputs:
  - {name: income, type: number}
  - {name: age, type: number}
  preprocessing: {}
  positive: '0'
