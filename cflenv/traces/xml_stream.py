"""Streaming XML with line numbers and without entities."""

from pathlib import Path
from xml.parsers import expat

from cflenv.traces.errors import TraceError, at_line, quote
from cflenv.traces.source import CHUNK_BYTES, MAX_LINE_BYTES, open_bytes
from cflenv.traces.values import parse_number

_MAX_DEPTH = 64


class XmlReader:
    """Walks a document without building it. A format overrides ``start`` and ``end``.

    Attributes:
        root: The name that the outermost element must have.
        parents: The open elements, outermost first, without namespace prefixes.
    """

    root: str

    def __init__(self) -> None:
        self.parents: list[str] = []
        self.parser = expat.ParserCreate()
        self.parser.StartDoctypeDeclHandler = self._refuse_doctype
        self.parser.StartElementHandler = self._open
        self.parser.EndElementHandler = self._close

    @property
    def line(self) -> int:
        """The line that the parser has reached."""
        return self.parser.CurrentLineNumber

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        """Handle an opening tag, which is not yet among ``parents``."""

    def end(self, tag: str) -> None:
        """Handle a closing tag, which has left ``parents``."""

    def attribute(self, tag: str, attributes: dict[str, str], name: str) -> str:
        """An attribute that the element must have."""
        if name not in attributes:
            raise at_line(self.line, f"<{tag}> has no {name} attribute")
        return attributes[name]

    def number(self, tag: str, attributes: dict[str, str], name: str) -> float:
        """A numeric attribute that the element must have."""
        return parse_number(self.attribute(tag, attributes, name), name, self.line)

    def parse(self, path: Path) -> None:
        """Feed the whole file to the handlers, once."""
        try:
            with open_bytes(path) as file:
                while chunk := file.read(CHUNK_BYTES):
                    self.parser.Parse(chunk, False)
                    # Expat may rescan an unfinished token at every chunk, in quadratic time.
                    if file.tell() - self.parser.CurrentByteIndex > MAX_LINE_BYTES:
                        raise at_line(self.line, f"a tag or comment over {MAX_LINE_BYTES:,} bytes")
                self.parser.Parse(b"", True)
        except expat.ExpatError as error:
            raise at_line(error.lineno, self._explain(error)) from None
        except TraceError:
            raise
        except (LookupError, ValueError) as error:
            if self.parents:
                raise
            raise at_line(1, f"the declared encoding cannot be read: {error}") from None
        finally:
            # The parser and its handlers form a cycle, which would keep a reader's tables alive.
            del self.parser

    def _explain(self, error: expat.ExpatError) -> str:
        cause = expat.ErrorString(error.code)
        ended = (expat.errors.XML_ERROR_NO_ELEMENTS, expat.errors.XML_ERROR_UNCLOSED_TOKEN)
        if self.parents and cause in ended:
            return f"the file is cut short inside {quote(self.parents[-1])}"
        return f"invalid XML: {cause}"

    def _refuse_doctype(self, *_: object) -> None:
        # Entities can be declared nowhere else, and neither format has a document type.
        raise at_line(self.line, "a DOCTYPE could declare XML entities and is refused; remove it")

    def _open(self, name: str, attributes: dict[str, str]) -> None:
        tag = name.rpartition(":")[2]
        if not self.parents and tag != self.root:
            raise at_line(self.line, f"the root element is {quote(tag)}, not {self.root!r}")
        if len(self.parents) == _MAX_DEPTH:
            raise at_line(self.line, f"elements are nested more than {_MAX_DEPTH} deep")
        self.start(tag, attributes)
        self.parents.append(tag)

    def _close(self, _: str) -> None:
        self.end(self.parents.pop())
