format: 1
name: piped
version: 1
hash: sha256:a141c81547cdce5355d2632e330e431150ee85eb292f33b60fe23b8208af2793
file: model.json
packed: '2027-01-04T15:07:26.035381Z'
trained_until: '2020-01-01T00:00:00Z'
golden: {source: the sample, checked: 3000, kept: 200, tolerance: 1.0e-06, hash: 'sha256:54012f4e7710a1f3f34205f10db37a1f4a8b122607c39781713d3cc3ae5b1848'}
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
