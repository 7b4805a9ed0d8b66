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

var specials = []string{"<|endoftext|>", "<|im_start|>", "<|im_end|>"}
