"""Record the results that `heldout demo` ships with.

The cases are synthetic: customer notes about an order, drawn independently from the
generator below, each with one question. Some notes correct themselves or mention a
distracting value. The answers are real: google/flan-t5-base, greedy decoding, under
three prompts.

    pip install torch transformers sentencepiece
    python examples/record_demo.py src/heldout/demo_data
"""

import json
import random
import sys
from pathlib import Path

MODEL = "google/flan-t5-base"
SIZE = 600
BATCH = 20

PROMPTS = {
    "terse": "{note} {question}",
    "instructed": (
        "Read the customer's note and answer the question. If the customer changes their mind, "
        "use their final choice. Copy only the {topic} from the note.\n\n"
        "Note: {note}\n\nQuestion: {question}\nAnswer:"
    ),
    "polite": (
        "Please read the customer's note carefully and answer the question. If the customer "
        "changes their mind, use their final choice. Copy only the {topic} from the note. "
        "Thank you!\n\nNote: {note}\n\nQuestion: {question}\nAnswer:"
    ),
}

GOODS = "chairs lamps mugs towels kettles jackets helmets blankets backpacks notebooks".split()
VALUES = {
    "city": "Leeds Porto Lyon Turin Graz Ghent Oslo Cork Basel Bremen Malaga Krakow".split(),
    "day": "Monday Tuesday Wednesday Thursday Friday Saturday".split(),
    "colour": "red blue green black white yellow grey orange purple brown".split(),
    "number": [str(number) for number in range(3, 60)],
}
QUESTIONS = {
    "city": "Where should the order go?",
    "day": "When should the order arrive?",
    "colour": "What colour does the customer want?",
    "number": "How many does the customer want?",
}
# {a} is the right answer and {b} the distraction.
SENTENCES = {
    "city": {
        "plain": ["Send the {goods} to our shop in {a}.", "The {goods} are for the {a} branch."],
        "distracted": [
            "I am writing from {b}, but the {goods} are needed in {a}.",
            "Bill the {b} office and deliver to the {a} warehouse.",
        ],
        "corrected": [
            "Ship the {goods} to {b}. Sorry, make that {a}.",
            "I asked for delivery to {b}, but we have since moved to {a}.",
        ],
    },
    "day": {
        "plain": ["We need the {goods} on {a} morning.", "Deliver on {a} if you can."],
        "distracted": [
            "We are closed on {b}, so come on {a}.",
            "I paid on {b} and expect the {goods} next {a}.",
        ],
        "corrected": [
            "Bring the {goods} on {b}. On second thought, {a} suits us better.",
            "Delivery was booked for {b}; move it to {a}.",
        ],
    },
    "colour": {
        "plain": ["We would like the {goods} in {a}.", "Only {a} {goods} will do."],
        "distracted": [
            "Our walls are {b}, so the {goods} should be {a}.",
            "Last year's {goods} were {b} and this year we chose {a}.",
        ],
        "corrected": [
            "I want {b} {goods}. No, wait: {a}.",
            "I ticked {b} on the form when I meant {a}.",
        ],
    },
    "number": {
        "plain": ["Put us down for {a} {goods}.", "We are ordering {a} of the {goods}."],
        "distracted": [
            "We have {b} {goods} already and need another {a}.",
            "The {a} {goods} are for room {b}.",
        ],
        "corrected": [
            "I would like {b} {goods}. Actually, change that to {a}.",
            "The order says {b} {goods}, which should have been {a}.",
        ],
    },
}


def write_case(number, rng):
    goods = rng.choice(GOODS)
    topics = rng.sample(list(VALUES), 3)
    parts = []
    for topic in topics:
        answer, other = rng.sample(VALUES[topic], 2)
        style = rng.choice(list(SENTENCES[topic]))
        sentence = rng.choice(SENTENCES[topic][style]).format(a=answer, b=other, goods=goods)
        parts.append((topic, style, answer, sentence))
    topic, style, answer, _ = rng.choice(parts)
    note = " ".join(sentence for *_, sentence in parts)
    return {
        "id": f"note-{number:03d}",
        "input": f"{note}\n{QUESTIONS[topic]}",
        "expected": answer,
        "topic": topic,
        "style": style,
    }


def answer_all(cases, template, tokenizer, model):
    for start in range(0, len(cases), BATCH):
        batch = cases[start : start + BATCH]
        prompts = []
        for case in batch:
            note, question = case["input"].split("\n")
            prompts.append(template.format(note=note, question=question, topic=case["topic"]))
        inputs = tokenizer(prompts, return_tensors="pt", padding=True)
        outputs = model.generate(**inputs, max_new_tokens=12, do_sample=False)
        for case, mask, output in zip(batch, inputs["attention_mask"], outputs, strict=True):
            text = tokenizer.decode(output, skip_special_tokens=True)
            yield {
                "id": case["id"],
                "score": int(text.strip(" .").casefold() == case["expected"].casefold()),
                "text": text,
                "tokens": int(mask.sum() + (output != tokenizer.pad_token_id).sum()),
            }


def save(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def main(folder):
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    rng = random.Random(2026)
    cases = [write_case(number, rng) for number in range(1, SIZE + 1)]
    folder.mkdir(parents=True, exist_ok=True)
    save(folder / "cases.jsonl", cases)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForSeq2SeqLM.from_pretrained(MODEL)
    for name, template in PROMPTS.items():
        save(folder / f"{name}.jsonl", answer_all(cases, template, tokenizer, model))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
