package testmodel

// The special tokens of Write's model. Tokens 0 to 255 are the bytes.
const (
	EndOfText = 256 + iota
	StartOfTurn
	EndOfTurn
)

const chatTemplate = `{% for message in messages %}` +
	`{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}` +
	`{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}`

func tokenizerConfigJSON() object {
	return object{"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>", "chat_template": chatTemplate}
}

func tokenizerJSON() object {
	var added []object
	for i, content := range []string{"<|endoftext|>", "<|im_start|>", "<|im_end|>"} {
		added = append(added, object{
			"id": EndOfText + i, "content": content, "special": true,
			"single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
		})
	}
	byteLevel := object{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true}
	return object{
		"version": "1.0", "added_tokens": added, "pre_tokenizer": byteLevel, "decoder": byteLevel,
		"model": object{"type": "BPE", "vocab": byteVocabulary(), "merges": []string{}},
	}
}

// byteVocabulary spells bytes as byte-level BPE does: visible Latin-1 as itself, the rest from U+0100 on.
func byteVocabulary() map[string]int {
	vocabulary, spare := map[string]int{}, rune(0x100)
	for b := range rune(256) {
		letter := b
		if b <= ' ' || b >= 0x7f && b <= 0xa0 || b == 0xad {
			letter = spare
			spare++
		}
		vocabulary[string(letter)] = int(b)
	}
	return vocabulary
}
