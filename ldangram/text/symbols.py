"""The reserved words, and the marks that carry structure through a stream of UTF-8."""

BEGIN, END, UNKNOWN = 0, 1, 2
RESERVED_WORDS = ("<s>", "</s>", "<unk>")
UPPER_UNKNOWN = "<UNK>"  # as Kaldi writes it

# Neither byte occurs in UTF-8. A newline ends a sentence, and a blank line ends a document.
SENTENCE_BREAK = b"\xfe"  # ends a sentence, and never a document
DOCUMENT_BREAK = b"\xff"  # ends a document, even an empty one

# What the splitter puts for those three among its word numbers.
NEWLINE_MARK, SENTENCE_MARK, DOCUMENT_MARK = -1, -2, -3
