"""Run the command, then print the CPU seconds of its stock-out checks and of the whole process."""

import atexit
import time
from functools import wraps

from streamminer.alerts.stockout.detector import StockoutDetector
from streamminer.cli import main
from streamminer.engine.stockout_analyzer import StockoutAnalyzer

durations: list[float] = []


def add_timer(owner: type, name: str, convert=lambda result: result) -> None:
    method = getattr(owner, name)

    @wraps(method)
    def call_timed(*arguments):
        start = time.thread_time()
        result = convert(method(*arguments))
        durations.append(time.thread_time() - start)
        return result

    setattr(owner, name, call_timed)


if __name__ == "__main__":
    for method_name in ("add_messages", "add_file_baskets", "get_due_time", "on_watermark"):
        add_timer(StockoutAnalyzer, method_name)
    add_timer(StockoutDetector, "take_changes", list)
    atexit.register(lambda: print(sum(durations), time.process_time(), flush=True))
    main()
