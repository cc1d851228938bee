package disk

// LostAndFound is the directory that a new file system has at its root. A directory with nothing else counts as empty.
const LostAndFound = "lost+found"
