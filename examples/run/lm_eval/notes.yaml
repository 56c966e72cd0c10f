task: notes
custom_dataset: !function batch.load
test_split: test
output_type: multiple_choice
doc_to_text: input
doc_to_choice: "{{[expected, 'I cannot tell']}}"
doc_to_target: 0
metric_list:
  - {metric: acc, aggregation: mean, higher_is_better: true}
metadata: {version: 1}
