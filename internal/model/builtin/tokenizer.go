package builtin

func tokenizerJSON(specials []string) object {
	var added []object
	for i, content := range specials {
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
