format: 1
name: boosted
version: 1
hash: sha256:6af56f610957f10305c840d422267c50b69b104adf00a6288a04b3b56c2251f4
file: model.json
packed: '2027-01-02T18:24:56.734865Z'
trained_until: '2009-05-31T00:00:00Z'
golden: {source: the sample, checked: 39752, kept: 200, tolerance: 1.0e-06, hash: 'sha256:22b0ea2c669fc3ecb62a8a441d59599b5d694622491a03ceb7323cb9e574b833'}
recipe:
  inputs:
  - {name: age, type: number}
  - {name: balance, type: number}
  - {name: campaign, type: number}
  - {name: pdays, type: number}
  - {name: previous, type: number}
  - name: job
    type: text
    categories: [admin., blue-collar, entrepreneur, housemaid, management, retired, self-employed, services, student,
      technician, unemployed, unknown]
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
  - name: poutcome
    type: text
    categories: [failure, other, success, unknown]
  preprocessing:
    steps:
    - {step: subtract, column: age, value: 40.5413060978064, into: age#1}
    - {step: divide, column: age#1, value: 9.636406928066155, into: age#2}
    - {step: subtract, column: balance, value: 1268.3373918293419, into: balance#1}
    - {step: divide, column: balance#1, value: 2859.275106659555, into: balance#2}
    - {step: subtract, column: campaign, value: 2.891275910646005, into: campaign#1}
    - {step: divide, column: campaign#1, value: 3.2465211751252494, into: campaign#2}
    - {step: subtract, column: pdays, value: 31.9168595290803, into: pdays#1}
    - {step: divide, column: pdays#1, value: 91.14118190345623, into: pdays#2}
    - {step: subtract, column: previous, value: 0.4144445562487422, into: previous#1}
    - {step: divide, column: previous#1, value: 2.1448186825269713, into: previous#2}
    - step: encode
      column: job
      categories: [admin., blue-collar, entrepreneur, housemaid, management, retired, self-employed, services, student,
        technician, unemployed, unknown]
      values: [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 11.0, 12.0]
      unseen: 0.0
      missing: 0.0
      into: job#1
    - step: one_hot
      column: job#1
      categories: [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 11.0, 12.0]
      into: [job=admin., job=blue-collar, job=entrepreneur, job=housemaid, job=management, job=retired, job=self-employed,
        job=services, job=student, job=technician, job=unemployed, job=unknown]
    - step: encode
      column: marital
      categories: [divorced, married, single]
      values: [1.0, 2.0, 3.0]
      unseen: 0.0
      missing: 0.0
      into: marital#1
    - step: one_hot
      column: marital#1
      categories: [1.0, 2.0, 3.0]
      into: [marital=divorced, marital=married, marital=single]
    - step: encode
      column: education
      categories: [primary, secondary, tertiary, unknown]
      values: [1.0, 2.0, 3.0, 4.0]
      unseen: 0.0
      missing: 0.0
      into: education#1
    - step: one_hot
      column: education#1
      categories: [1.0, 2.0, 3.0, 4.0]
      into: [education=primary, education=secondary, education=tertiary, education=unknown]
    - step: encode
      column: housing
      categories: ['no', 'yes']
      values: [1.0, 2.0]
      unseen: 0.0
      missing: 0.0
      into: housing#1
    - step: one_hot
      column: housing#1
      categories: [1.0, 2.0]
      into: [housing=no, housing=yes]
    - step: encode
      column: loan
      categories: ['no', 'yes']
      values: [1.0, 2.0]
      unseen: 0.0
      missing: 0.0
      into: loan#1
    - step: one_hot
      column: loan#1
      categories: [1.0, 2.0]
      into: [loan=no, loan=yes]
    - step: encode
      column: contact
      categories: [cellular, telephone, unknown]
      values: [1.0, 2.0, 3.0]
      unseen: 0.0
      missing: 0.0
      into: contact#1
    - step: one_hot
      column: contact#1
      categories: [1.0, 2.0, 3.0]
      into: [contact=cellular, contact=telephone, contact=unknown]
    - step: encode
      column: poutcome
      categories: [failure, other, success, unknown]
      values: [1.0, 2.0, 3.0, 4.0]
      unseen: 0.0
      missing: 0.0
      into: poutcome#1
    - step: one_hot
      column: poutcome#1
      categories: [1.0, 2.0, 3.0, 4.0]
      into: [poutcome=failure, poutcome=other, poutcome=success, poutcome=unknown]
    features: [age#2, balance#2, campaign#2, pdays#2, previous#2, job=admin., job=blue-collar, job=entrepreneur,
      job=housemaid, job=management, job=retired, job=self-employed, job=services, job=student, job=technician,
      job=unemployed, job=unknown, marital=divorced, marital=married, marital=single, education=primary, education=secondary,
      education=tertiary, education=unknown, housing=no, housing=yes, loan=no, loan=yes, contact=cellular, contact=telephone,
      contact=unknown, poutcome=failure, poutcome=other, poutcome=success, poutcome=unknown]
  classes: ['no', 'yes']
  positive: 'yes'
