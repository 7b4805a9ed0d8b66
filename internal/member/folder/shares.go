package folder

// Shares is the directory in which a seat's holder keeps its share.
const Shares Name = "shares"
